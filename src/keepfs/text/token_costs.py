"""The tables of the token estimate. `benchmarks/train_tokens.py` writes this file: do not edit it."""

# The cost, in eighths of a token, of a letter (column) after another (row). "_" is the edge of a word.
PAIR_COSTS = (
    # Columns are in the order of the rows.
    "032232163001284738046095025",  # _
    "992239346796005909660369004",  # a
    "009939299419099399603099999",  # b
    "139900993690299299000299999",  # c
    "019013398109059099919999999",  # d
    "622403068939524109034980009",  # e
    "023395399099099099219099999",  # f
    "499893969289799709003999999",  # g
    "609990999294799499777099999",  # h
    "829045969999920506832918494",  # i
    "909594989499999992909499999",  # j
    "409993996793994999999983979",  # k
    "306910993199399009912059969",  # l
    "005901799999099029079999949",  # m
    "709010609269799009910999999",  # n
    "923209051990500949080010098",  # o
    "009800999299189049091899599",  # p
    "999999999999099999919099999",  # q
    "520173939491900098031989909",  # r
    "149164990793130592903299909",  # s
    "240002690095649079037499907",  # t
    "909970499999005909302399199",  # u
    "839990999099999399994899999",  # v
    "936949690099990299599999999",  # w
    "099999999799999909590999999",  # x
    "088799999099929809996198989",  # y
    "299990999599958899699949999",  # z
)

# The words and word parts that the tokenizers learned first. After a space, each is one token in all of them.
COMMON_WORDS = b"""
    a ab abandon abilities ability able abort about above abs absolute absolutely absor abstract abuse ac academic acc
    acceler accept accepted access accessible accident accommod accompl accomplish accord accordance according account
    accounts accum accur accuracy accurate accused achie achieve achieved acid acknow acknowled acqu acquired across act
    acting action actions activ activation active activities activity actor acts actual actually ad adapt adapter add
    added adding addition additional address addresses adds adj adjust adm admin administr administration admit admitted
    adopt adopted ads adult adults adv advance advanced advant advantage advent adventure advert advertising advice
    advis advoc af aff affect affected affili afford affordable afraid after afternoon ag again against age agencies
    agency agenda agent agents ages aggress ago agre agree agreed agreement ah ahead aid aim air aircraft airport al
    alarm album alcohol alert algorithm alias align alive all alle alleg alleged alloc allow allowed allowing allows
    almost alone along alongside alpha already also alt alter altern alternative although always am amazing amb among
    amount amounts ampl an anal analy analysis ancient and android ang angle anim animal animals animated animation ann
    announce announced announcement annual another ans answer answered answers ant anti anticip anxiety any anymore
    anyone anything anyway anywhere ap apart apartment api app apparent apparently appe appeal appear appearance
    appeared appears append applic applicable application applications applied applies apply applying appoint
    appointment appreciate appro approach approaches appropriate approval approved approx approximately apps aqu ar arc
    arch architect architecture are area areas aren arg args argument arguments arm arms army around arr arrang array
    arrest arrested arrival arrive arrived art article articles artist artists arts as asc aside ask asked asking asks
    aspect aspects ass assault assembly assert assess assessment asset assets assign assigned assignment assist
    assistance assistant associ associated association assum assume ast async at ath atmosphere att attach attached
    attack attacks attempt attempts attend attended attention attitude attorney attract attractive attribute attributes
    au aud audience audio aug aut auth authentic author authorities authority authors auto autom automatic automatically
    aux av availability available aver average avoid aw await award aware awareness away awesome ax axis az b ba bab
    baby back background backup bacter bad bag bags bal balance ball ban band bank banks bar bare bars bas base based
    basic basically basis basket basketball bat batch bath bathroom batt batter battery battle bay be beach bear bearing
    beat beaut beautiful beauty became because become becomes becoming bed bedroom been beer before beg began begin
    beginning begins beh behalf behavior behaviour behind being bel belie belief believe believed believes belong below
    belt ben bench bene benef benefit benefits ber bes best bet beta better between beyond bi bias bid big bigger
    biggest bike bill billion bills bin binary bind binding bio bir bird birds birth birthday bit bitcoin bits bl black
    blank ble bless blind blo block blocks blog blood blow blue bo board boat bod bodies body bol bold bom bomb bon bond
    bone bonus book books bool boolean boost boot border born borrow boss bot both bott bottle bottom bought bound bow
    bowl box boxes boy boys br bra brain branch brand brands bre bread break breakfast breaking breaks breast breath
    bridge brief bright brilliant bring bringing brings bro broad broadcast broke broken brother brought brown browser
    brush brut bu buck bud budget buff buffer bug build builder building buildings built bul bull bunch bund bundle bur
    burn bus business businesses busy but butter button buttons buy buying by byte bytes c ca cab cabin cable cache cad
    cake cal calcul calculate calculated calendar call callback called calling calls calm cam came camera cameras camp
    campaign campus can cancel cancer candid candidate candidates cann cannot cant canvas cap capabilities capable capac
    capacity capital caps capt capture captured car carbon card cards care career careful carefully carried carry
    carrying cars cart cas case cases cash casino cast casual cat catalog catch categories category caught cause caused
    causes causing ce cel cele celebr celebrate cell cells cent center centers central centre century cer cert certain
    certainly certificate ch cha chain chair chall challeng challenge challenges challenging champion chance chances
    chang change changed changes changing channel channels chapter char character characteristics characters charg
    charge charged charges chart chat che cheap check checked checking checks cheese chem chemical chest chicken chief
    child childhood children chip cho chocolate choice choices choose choosing chose chosen chunk church cig cir circ
    circle circuit circum circumstances cit cities citiz citizens city civil cl claim claimed claims clar class classes
    classic cle clean cleaning clear clearly click clicking client clients clim climate clin clinical clip clock clos
    close closed closely closer closing clothes clothing cloud club clubs cluster cm cmd co coach coal coast coc cock
    code codes coding coff coffee cogn coin coins col cold coll collabor collaboration colle colleagues collect
    collected collection collections colleg college colon color colors colour column columns com comb combat combination
    combine combined come comes comfort comfortable coming comm command commands comment comments commercial commission
    commit commitment committed committee common commonly commun communicate communication communications communities
    community comp compact compan companies company compar compare compared comparison compat compatible compens
    compensation compet competition competitive compl complaint comple complete completed completely completion complex
    compliance complicated component components composition compr comprehensive comprom comput computer computers con
    conc conce concentration concept concepts concern concerned concerning concerns concert conclusion concrete cond
    condition conditions conduct conducted conf conference confidence confident config configuration configure confirm
    confirmed conflic conflict confront conj connect connected connection connections cons conscious consent
    consequences conserv consider consideration considered considering consist consistent consists console const
    constant constantly constit construct construction constructor consult consum consumer consumers consumption cont
    contact contacts contain contained container containing contains contemporary content contents contest context
    contin continu continue continued continues continuing contr contract contracts contrast contribute contribution
    contributions control controlled controller controls controvers conv conven convenient convent conver convers
    conversation conversion convert converted cook cookie cookies cooking cool cooper coord cop copies copy copyright
    cor core corner corpor corporate correct correctly correspond corresponding cort cos cost costs cou could couldn
    coun council counsel count counter countries country counts county coup couple cour course courses court cout cover
    coverage covered covering covers cr crack craft crash crazy cre cream creat create created creates creating creation
    creative cred credit crew crime crimes criminal crisis crit criteria critic critical cro cross crowd cru cruc
    crucial crush cry crypt cu cub cul cult cultural culture cum cup cur currency current currently cursor curve cust
    custom customer customers cut cute cuts cutting cy cycle d da dad daily dam damage damaged dan dance danger
    dangerous dark dat data database datas dataset date dates dating daughter day days db de dead deal dealing deals
    death deaths deb debate debt debug debut dec decade decades decent decide decided decision decisions deck decl
    declared decline decor decre decrease ded dedicated deep deeper deeply def default defe defend defense defin define
    defined definitely definition deg degree degrees del delay deleg delete deleted delicious delight deliver delivered
    delivery delta dem demand demands demo democr demon demonstr demonstrate den denied density dent dep depart
    department depend dependent depending depends deploy deposit depression depth der derived des desc describe
    described describes description design designed designer designs desire desired desk desktop desper despite dest
    destination destroy destroyed det detail detailed details detect detected deter determin determine determined dev
    develop developed developer developers developing development device devices di diabetes diagn dialog dict
    dictionary did didn die died dies diet diff differ difference differences different difficult difficulty dig digit
    digital dil dim dimension dimensions din dining dinner dip dir dire direct directed direction directions directly
    director directory dis disable disabled disappoint disc discipl discount discover discovered discovery discuss
    discussed discussion dise disease diseases dish disk dismiss disp dispatch display displayed diss dist distance
    distinct distingu distributed distribution district div divers diverse diversity divided division do doc doctor
    doctors document documentation documents does doesn dog dogs doing doll dollar dollars dom domain domestic domin don
    done dont door doors dos dose dot dou doub double doubt down download downtown dr draft drag dram drama draw drawing
    drawn dream dreams dress drink drinking drive driven driver drivers driving dro drop dropped drug drugs dry du dual
    dub due dump dur duration during dust duty dy dynam dynamic dys e each ear earlier early earn earned earth eas ease
    easier easily east easy eat eating ec echo econom economic economy ed edge edges edit editing edition editor educ
    education educational eff effect effective effectively effects efficiency efficient effort efforts eg egg eggs eight
    either el ele elect elected election elections electric electrical electricity electron electronic eleg element
    elements elev elig eligible elim else em email emails emb embr emergency emot emotional emphas employ employed
    employee employees employer employment empty en enable enabled enables enc encoding encounter encour encourage end
    ended ending ends enemies enemy energ energy enforcement eng engage engaged engagement engine engineering enh
    enhance enjoy enjoyed enorm enough ens ensure ent enter entered entering enterprise entertainment entire entirely
    entities entity entr entrance entreprene entries entry enum enumer env environment environmental ep episode episodes
    equ equal equally equipment equipped equivalent er era err error errors es esc escape escort esp especially ess
    essay essential essentially est establish established estate este estim estimate estimated estimates et etc eth euro
    ev eval evaluate evaluation even evening event events eventually ever every everybody everyday everyone everything
    everywhere evid evidence evil evolution ex exact exactly exam example examples exc exceed excellent except exception
    excess exchange excited exciting exclus exclusive exec execut execute executed execution executive exerc exercise
    exhaust exhib exist existence existing exists exit exp expand expanded expansion expect expectations expected
    expenses expensive exper experience experienced experiences experiment expert expertise experts expl explain
    explained explains explan explanation explicit explo explore explos export exports exposed exposure express
    expressed expression ext extend extended extends extension extensive extent external extr extra extract extrem
    extreme extremely ey eye eyes f fa fab fabric fac face faced faces facilit facilities facility facing fact factor
    factors factory facts fail failed fails failure fair fairly faith fake fall falling falls false fam familiar
    families family famous fan fans fant fantastic fantasy far farm fasc fashion fast faster fat father fault fav favor
    favorite favour favourite fe fear feature featured features featuring federal fee feed feedback feel feeling
    feelings feels fees feet fel fell fellow felt fem female femin fer fert fest festival fet fetch few fewer fi fib
    fiction field fields fif fifth fig fight fighting figure figures fil file filed filename files fill filled film
    films filter filters fin final finally finance financial find finding findings finds fine finger finish finished
    fire fired firm firms first fiscal fish fishing fit fitness fits five fix fixed fl flag flags flash flat flav flavor
    fle flex flexible flight flo float flood floor flour flow flowers flu fluid fly flying fn fo foc focus focused fol
    fold folder folks follow followed following follows fond font food foods foot football for force forced forces fore
    forecast foreign forest forever forg forget form formal format formation formed former forms formula fort forth
    forum forward found foundation founded founder four fourth fr fra frag fragment frame frames framework franch fraud
    fre free freedom frequ frequency frequent frequently fresh fri friend friendly friends fro from front fruit ft fu
    fuck fuel ful full fully fun func function functional functionality functions fund fundament fundamental funding
    funds funny fur furn furniture further fut future g ga gain gained gal gall gallery gam game games gaming gang gap
    gar garage gard garden gas gate gather gave gay ge gear gel gem gen gender gene gener general generally generate
    generated generation generator generic genre gentle genuine ger gest get gets getting giant gift gifts girl girls
    give given gives giving gl glad glass glob global go goal goals god goes going gold golf gone gonna good goods
    google got gotten govern governing government governments gr gra grab grad grade graduate gran grand grant granted
    graph graphics grass grat grav gre great greater greatest greatly green grew grid gro gross ground group groups grow
    growing grown growth gu guarantee guaranteed guard guess guest guests guid guidance guide guidelines guilty guitar
    gun gut guy guys gym h ha habit hack had hair hal half hall ham hand handle handler handles handling hands hang happ
    happen happened happening happens happy har hard harder hardware harm has hash hasn hat hate have haven having hay
    haz he head header headers heading heads health healthcare healthy hear heard hearing heart heat heav heavily heavy
    height hel held hell help helped helpful helping helps hem her here hero hers herself hes hex hi hidden hide hier
    high higher highest highlight highly hij him himself hint hip hire his hist histor historic historical history hit
    hits ho hol hold holder holding holds hole holiday hom home homes hon honest honor hook hop hope hopes hoping hor
    horizontal horm horr horse hosp hospital host hosting hosts hot hotel hour hours hous house household houses housing
    how however href html http https hub huge hum human humans hun hundred hundreds hur hurt hus husband hy hyp hyper i
    ib ic ice icon id ide idea ideal ideas ident identified identify identity if ign ignore ignored il ill illegal
    illness im imag image images imagine img imm immediate immediately imp impact imper impl implement implementation
    implemented implements implied import importance important impossible impress impression impressive impro improve
    improved improvement improvements improving in inc incent inch inches incident incl includ include included includes
    including income incor incorpor incorrect incre increase increased increases increasing increasingly incred
    incredible incredibly increment ind indeed independ independent index indic indicate indicated indicates individual
    individuals indu industrial industries industry inf infection infl influ influence info inform information informed
    infrastructure ing ingredients inher inhib init initi initial initially inj inject injured injuries injury inline
    inn inner innov innovation innovative input inputs ins insert inside insight inspiration inspired inst install
    installation installed instance instances instant instead instit institution institutions instr instruct instruction
    instructions instrument insurance int integer integrated integration integrity intellect intelligence intended
    intense intent intention inter interact interaction interest interested interesting interests interface interior
    intern internal international internet interpret interrupt interval interview interviews into intr introdu introduce
    introduced introduction inv invalid invent inventory invest investig investigation investment investors invited
    invol involve involved involves involving io ip ir iron is island isn isol iss issue issued issues it item items
    iter its itself j jam java jaw je jet jew jo job jobs join joined joining joint jour journal journey joy json ju jud
    judge jump jun jur just justice justify k ka ke keep keeping keeps kept kernel key keyboard keys kg kick kid kids
    kil kill killed killing kind kinds king kit kitchen km kn knew knock know knowing knowledge known knows l la lab
    label labels labor lack lady lag laid land lands landscape lang language languages lap laptop larg large largely
    larger largest las laser last lat late later latest latter laugh launch launched law laws lawyer lay layer layers
    layout le lead leader leaders leadership leading leads leaf league lean learn learned learning least leather leave
    leaves leaving lect led left leg legal legend legisl legislation legit legs len length lens les less lesson lessons
    let lets letter letters lev level levels li lib library lic license licensed lie lies lif life lifestyle lifetime
    lift light lighting lights lik like liked likely likes lim limit limitations limited limits lin line linear lines
    link linked links lip liqu liquid list listed listen listener listening listing lists lit liter literally literature
    little liv live lived lives living ll lo load loaded loading loan loans loc local located location locations lock
    locked log logged logging logic login logo long longer look looked looking looks loop los lose losing loss losses
    lost lot lots loud love loved lovely loves low lower lowest luck lucky lunch lux luxury ly m ma mac mach machine
    machines mad made mag magazine magic magn mail main mainly maintain maintained maintaining maintenance maj major
    majority make makes making mal male man manage managed management manager managers managing mand manifest manip
    manner manual manufact manufacturer manufacturers manufacturing many map mapping maps mar march marg margin
    marijuana mark marked marker market marketing markets marks marriage married mas mask mass massage massive master
    mat match matches matching material materials math matrix matter matters mature max maximum may maybe mayor me meal
    meals mean meaning means meant meas measure measured measures meat mechan mechanism med media medic medical medicine
    medium meet meeting meetings meets meg mel mem member members membership memories memory men ment mental mention
    mentioned menu mer merc mere merely merge mes mesh mess message messages met meta metadata metal method methods mg
    mi mic micro mid middle might migr migration mil mile miles milit military milk mill million millions min mind mine
    mini minim minimal minimum mining minister minor minute minutes mir mirror mis miss missed missing mission mist
    mistake mit mix mixed mm mo mob mobile mock mod mode model models moder modern modified modify module modules moist
    mol mom moment moments mon money monitor monitoring month monthly months mood moon mor moral more morning mort
    mortgage mos most mostly mot mother motion motiv motor mount mountain mouse mouth mov move moved movement moves
    movie movies moving mp ms msg mu much mud mult multi multip multiple municip mur murder mus muscle music musical
    must mut my myself myst n na name named names namespace nan narr narrow nas nation national nations native natural
    naturally nature nav navigation ne near nearby nearly necess necessarily necessary neck need needed needs neg
    negative neighbor neighborhood neither nerv net network networks neutral never new newly news newsp newspaper next
    ng ni nic nice nick night nights nil nine no nod node nodes noise nom non none nor norm normal normally north nose
    not note noted notes nothing notice noticed notification notify novel now np nu nuclear null num number numbers
    numer numerous nut o ob obj object objective objects oblig obs observ observed obst obtain obtained obvious
    obviously occ occas occasion occup occur occurred occurs ocean oct od odd of off offensive offer offered offering
    offers offic office officer officers offices official officially officials offset often oh oil ok okay ol old older
    om on once one ones ongoing online only ont onto op open opened opening opens oper operate operating operation
    operations operator opin opinion opinions opp opportunities opportunity opposed opposite opposition opt optim option
    optional options or oral orange ord order ordered orders ordinary org organ organic organis organization
    organizations organized orient orig origin original originally os ot other others otherwise our ourselves out
    outcome outcomes outdoor outer output outside outstanding ov over overall override overs overwhel ow own owned owner
    owners ownership ox p pa pace pack package packages packed packet pad padding page pages paid pain paint painting
    pair pairs pal pan pand panel pap paper papers par para paragraph parallel param parameter parameters params parent
    parents park parking parse parser part partial partic particip participants participate participation particular
    particularly parties partner partners partnership parts party pas pass passage passed passes passing passion
    password past pat patch path paths patient patients pattern patterns pay paying payload payment payments pays pe
    peace peak ped peer pel pen penalty pending people per percent percentage perfect perfectly perform performance
    performed performing perhaps period periods perm perman permanent permission permissions permit permitted pers
    person personal personality personally personnel persons perspective pert pet ph pharm phase phen phenomen philosoph
    philosophy phone phones phot photo photograph photos phrase phys physical pi pic pick picked picture pictures pie
    piece pieces pier pil pill pilot pin pink pipe pipeline pit pitch pixel pl plac place placed places plain plan plane
    planet planned planning plans plant plants plastic plate platform platforms play played player players playing plays
    ple please pleased pleasure plenty plot plug plugin plus pm po pocket pod podcast point pointed pointer points pol
    polic police policies policy polit political politics poll poly pool poor pop popular population por porn port
    portfolio portion pos pose position positions positive poss possess possibility possible possibly post posted poster
    posting posts pot potential potentially pounds pour pow powder power powerful powers pp pr pract practical practice
    practices pre prec preced precision pred predict pref prefer preferred prefix pregn pregnancy prem premier premium
    prepar preparation prepare prepared preparing pres presence present presentation presented presents president
    presidential press pressure prest pret pretty prev prevent preview previous previously pri price prices pricing prim
    primarily primary prime princip principal principle principles print printed printf printing prior priority prison
    priv privacy private privile pro prob probably proble problem problems proc proced procedure procedures proceed
    process processed processes processing produ produce produced producer produces producing product production
    products prof profession professional professionals professor profile profit program programme programming programs
    progress prohib project projects prom promise promot promote promotion prompt pron proof prop propag proper properly
    properties property propos proposal proposed props pros prot prote protect protected protection protein protest
    protocol proud prov prove proven provide provided provider providers provides providing province provision proxy ps
    psych pub public publication publish published pul pull pulled pump pun pup pur purch purchase purchased purchasing
    pure purpose purposes purs push pushed put puts putting py python q qu qual qualified quality quant quantity quarter
    que query quest question questions queue qui quick quickly quiet quit quite quote quotes r ra rac race rad radi
    radical radio radius rail rain raise raised raising ram ran random range rank rap rapid rapidly rare rat rate rates
    rather rating ratings ratio raw re reach reached reaching react reaction read reader readers reading reads ready
    real reality realize realized really rear reason reasonable reasons reb rec rece receive received receiver receiving
    recent recently recipe recipes recogn recognition recognize recognized recomm recommend recommendations recommended
    recon record recorded recording records recover recovery recruit rect red redirect redu reduce reduced reducing
    reduction ref refer reference references referred reflect reform refresh refuge refund reg regard regarding
    regardless regime region regional regions register registered registration regul regular regularly regulations rein
    reject rel related relation relations relationship relationships relative relatively relax rele release released
    relevant reliable relief relig religion religious rely rem remain remained remaining remains remark remember remind
    remote removal remove removed removing ren rend render renew rent rental rep repair repe repeat repeated replace
    replaced replacement reply report reported reporting reports repository represent representation representative
    represented representing represents reprodu reputation req requ request requested requests require required
    requirement requirements requires res research researchers reserv reserved reset resid resident residential
    residents resist resistance resolution resolve resort resource resources resp respect respective respectively
    respond responded respons response responses responsibility responsible rest restaur restaurant restaurants restore
    restrict restrictions result resulting results resume ret retail retain retirement retro return returned returning
    returns rev reve reveal revealed revel reven revenue revers reverse review reviews revolution reward rh rib rice
    rich rid ride rig right rights ring ris rise rising risk risks river ro road rob robot rock rod role roles roll rom
    roof room rooms root rose rot rotation rou rough round rout route router routes routine row rows ru rub rule rules
    rum run running runs rural rush s sa sab sac sacr sad saf safe safety said sal salary sale sales salt sam same
    sample samples san sand sat satisf satisfied sauce sav save saved saving savings saw say saying says sc scale scan
    scen scenario scene scenes sch sched schedule scheduled scheme scholar school schools science scient scientific
    scientists scope score scored scores scr screen screens script scroll se sea search searching season seasons seat
    seats sec second secondary seconds secret section sections sector secure security sed see seed seeds seeing seek
    seeking seem seemed seems seen sees segment select selected selection self sell selling sem semi sen send sender
    sending senior sens sense sensitive sensor sent sentence separ separate sequ sequence ser serial series serious
    seriously serv serve served server servers serves service services serving session sessions set sets sett setting
    settings setup seven sever several severe sex sexual sexy sh shadow shall shape share shared shares sharing sharp
    she sheet shell shift ship shipping shirt shit shock shoes shoot shooting shop shopping shops short shot shots
    should shoulder shouldn show showed shower showing shown shows shr shut si sick sid side sides sig sight sign signal
    signals signature signed signific significant significantly signing signs sil silver sim similar simpl simple simply
    sin since sing single sink sister sit site sites sitting situ situation situations six size sizeof sizes sk ske
    skill skills skin skip sky sl sle sleep slide slight slightly slot slots slow slowly sm small smaller smart
    smartphone smile smoke smoking smooth sn snap snow so sob soc social society socket soft software soil sol solar
    sold soldiers sole solid solo solution solutions solve som some somebody somehow someone something sometimes
    somewhat somewhere son song songs soon soph sorry sort sorted sou sought soul sound sounds sour source sources south
    southern sp space spaces span spark spe speak speaker speaking spec special species specific specifically specified
    specify spect speech speed spell spend spending spent spin spir spirit spiritual spl split spo spoke spokes spons
    sport sports spot spots spr spread spring squ square src st stability stable stack staff stage stages stake stand
    standard standards standing stands star stars start started starting starts stat state stated statement statements
    states static station stations statist statistics stats status stay stayed staying std ste steel stem step steps
    ster stick still stim stock stone stood stop stopped stops storage store stored stores stories storm story str
    straight strange strateg strategic strategies strategy stre stream streaming street streets strength stress stretch
    strict strike string strings strip stroke strong stronger strongly struct structure structures strugg struggle stub
    stuck stud student students studied studies studio study stuff stunning sty style styles su sub subject subjects
    submit submitted subs subscription subsequent substant substantial suc succ succeed success successful successfully
    such sudden suddenly suff suffer suffered suffering sufficient sugar suggest suggested suggestions suggests suit
    suitable suite sum summary summer sun sup super superior supplement supplied supplies supply support supported
    supporting supports supposed sur sure surf surface surg surgery surpr surprise surprised surprising surround
    surrounding surv surve survey survive sus susp suspect sust sustain sv sw swap swe sweet swing switch sy sym symbol
    sympt symptoms syn sync synchron synd sys system systems t ta tab table tables tablet tack tact tag tags tail take
    taken takes taking tal talent talk talked talking talks tall tam tan tang tank tap tape tar target targeted targets
    task tasks taste taught tax taxes te tea teach teacher teachers teaching team teams tech techn technical technique
    techniques technologies technology teen teeth tel tele television tell telling tells tem temp temper temperature
    temperatures template tempor temporary ten tend tent ter term termin terminal terms terr terrible terror test tested
    testing tests text texture th than thank thanks that the their them theme themselves then theory ther therap therapy
    there therefore these they thick thin thing things think thinking thinks third this thorough those though thought
    thoughts thous thousand thousands thr thread threads threat three threshold through throughout throw thrown throws
    thus ti tick ticket tickets tid tie tied tight til tile till tim time timeout timer times tiny tip tips tired tissue
    tit title titles tmp to today together token tokens told toler tom tomorrow ton tone tonight tons too took tool
    tools top topic topics tor torch torn tort tot total totally tou touch tough tour tournament toward towards town tr
    tra trace track tracking tracks trad trade trading tradition traditional traff traffic trail train trained training
    trait trans transaction transactions transf transfer transform transformation transition transl translate
    translation transmission transparent transport transportation travel traveling tre treat treated treatment tree
    trees trem trend trends tri trial trib trick tried tries trigger trim trip tro trop trou trouble truck true truly
    trust truth try trying ts tu tub tube tum tun tur turn turned turning turns tut tutorial tv tw twe tweet twenty
    twice two tx ty typ type types typical typically u ub uint ul ult ultimate ultimately um un unable und undefined
    under underlying understand understanding understood undert une unexpected unf uniform union unique unit units
    univers universe university unknown unless unlock uns unsigned unt until unus unusual unw up upcoming update updated
    updates upgrade upload upon upper ur urban url us usage use used useful user username users uses using usual usually
    ut util utility v vac vacation vacc vag val valid validate validation valuable value values van var vari variable
    variables variant variety various vary vast ve vector veget veh vehicle vehicles vel ven vend vent ver verb verify
    vers version versions versus vert vertical very veter vi via vibr vice vict victim victims victory video videos view
    viewed viewing views vig vill village viol violence violent vir virt virtual virus vis visible vision visit visited
    visiting visitors visual vit vital vo voc voice void vol volt volume volunte vom von vot vote voted voters votes
    voting vs vul vulner w wa wait waiting wake walk walked walking wall wallet walls want wanted wanting wants war warm
    warn warning warrant warranty was wash wasn waste wat watch watched watching water wave waves way ways we weak
    wealth weapon weapons wear wearing weather web website websites wedding week weekend weekly weeks weight weird wel
    welcome well went were weren west western wet wh what whatever whe wheel when whenever where whether which while
    white who whole whom whose why wid wide widely widget width wife wild will willing win wind window windows wine
    winner winning wins winter wire wish with withdraw within without witness woman women won wonder wonderful wondering
    wood wor word words work worked worker workers working works world worldwide worried worry worse worst worth would
    wouldn wr wrap writ write writer writers writes writing written wrong wrote www x y ya yard yards ye year years
    yellow yes yesterday yet yield you young younger your yours yourself youth z ze zero zip zone
"""
